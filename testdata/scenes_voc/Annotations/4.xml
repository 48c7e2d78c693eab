<annotation>
  <size><width>160</width><height>120</height></size>
  <object><name>square</name><bndbox><xmin>70</xmin><ymin>67</ymin><xmax>91</xmax><ymax>88</ymax></bndbox></object>
  <object><name>square</name><bndbox><xmin>120</xmin><ymin>77</ymin><xmax>145</xmax><ymax>102</ymax></bndbox></object>
  <object><name>square</name><bndbox><xmin>14</xmin><ymin>56</ymin><xmax>43</xmax><ymax>85</ymax></bndbox></object>
</annotation>
